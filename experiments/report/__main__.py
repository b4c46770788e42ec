"""Rewrite the tables in the README and the docs from the records in experiments/results."""

import argparse

from experiments.report import update_docs

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    update_docs()
