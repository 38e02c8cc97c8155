"""`--agreement`: a cascade of cheap stages, certified against exact scoring on a sample of each input."""
