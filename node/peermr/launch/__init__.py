"""Starting and ending nodes: for one client, in the background, or over ssh."""
