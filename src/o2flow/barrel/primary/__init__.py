"""Primary vertices, and the collision and DCA of each track."""
