"""The visit history: a SQLite database of visits, their images and their corrections."""
