"""The simulator stands in for devices on this box alone."""

LOOPBACK = "127.0.0.1"
ITS_NAMES = (LOOPBACK, "localhost")
"""What a station file may say to meet the simulator there."""
