"""Quality control: histograms of tracks and vertices, their ROOT file, and the page that shows them."""
