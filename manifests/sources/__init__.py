"""Dataset definitions, and the code that finds and checks the files of a downloaded dataset."""
