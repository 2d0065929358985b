"""What happens to an account: sizing, fills, costs and corporate actions."""
