"""Installs linesift on a box as systemd services."""
