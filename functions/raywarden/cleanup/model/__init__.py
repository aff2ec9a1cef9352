"""What is known: the claim, policy, evidence, snapshot and steps. No I/O."""
