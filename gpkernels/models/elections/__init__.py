"""The two models of US presidential vote shares."""
