"""Feedline beside its peers. Run `make bench`."""
