"""Stand-ins for a sensor and for what a technician puts before it, to rehearse `record` with. Loopback only."""
