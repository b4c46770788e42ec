"""`python preparing.py NAME ROOT` prepares a set of tensorflow-datasets, or prints why not."""

import sys
from contextlib import redirect_stdout

if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            import tensorflow_datasets as tfds

            name, root = sys.argv[1:]
            builder = tfds.builder(name, data_dir=root, file_format="array_record", try_gcs=False)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    # Each builder, and each library under it, fails in classes of its own.
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
        sys.exit(1)
