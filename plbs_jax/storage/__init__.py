"""Files: text that users give us, and the policies and checkpoints that we write."""
