"""Komga's folder, which holds a copy of each current book."""
