"""The pages on campaigns. They share the frame and the templates of the other live pages."""
