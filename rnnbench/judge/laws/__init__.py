"""What must hold of any implementation, whatever it computes."""
