"""What people see: text, pictures and the page."""
