"""ITS vertexing and tracking, and the ITS file formats."""
