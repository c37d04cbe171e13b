"""What an idle chat takes of Redis once it has moved to the audit, and how soon a long one is back."""
