"""Moves a station to another box as one file: `archive` is the format, and `station` says what goes in it."""
