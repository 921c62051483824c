"""The Jaccard embedding, and the engines of its three methods."""
