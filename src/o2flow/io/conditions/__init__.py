"""What conditions objects of every detector have in common."""
