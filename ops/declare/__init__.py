"""How an operator is declared, and the registry that holds operators."""
