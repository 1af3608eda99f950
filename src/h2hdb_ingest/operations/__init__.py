"""What the commands do. Each operation returns a record, and prints nothing."""
