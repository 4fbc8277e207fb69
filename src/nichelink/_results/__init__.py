"""One typed record for each tool, and how records are written, read and migrated."""
