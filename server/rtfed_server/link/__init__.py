"""Flower's SuperLink, cut down to what rtfed needs. In this package alone the server uses Flower's internals."""
