"""What `dbn.train` and `dbn.load` return: trained models that take raw data."""
