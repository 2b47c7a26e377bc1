"""All that is stored, and the rules that stored data depends on. Released rules never change."""
