"""What a report says, a module for each subject, free of any format."""
