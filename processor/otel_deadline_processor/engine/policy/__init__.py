"""Terms that the receipts leave out: from the operator's file, or else learned from earlier runs."""
