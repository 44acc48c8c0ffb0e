"""Motion detection by background subtraction."""
