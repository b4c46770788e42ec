"""What the `jtemb` command does: choosing settings, fitting, reporting and drawing."""
