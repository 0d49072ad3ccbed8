"""The critic and the actors of Miyamoto et al. 2004."""
