"""What a long-running process needs from Linux: its resources, its log, and its child processes."""
