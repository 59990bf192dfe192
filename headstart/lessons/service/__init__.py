"""What a worker does with lessons: it finds them, audits them and takes feedback."""
