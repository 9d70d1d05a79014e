"""Files that hybridnet reads and writes."""
