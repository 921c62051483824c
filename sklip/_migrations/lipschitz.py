"""Old formats of the checkpoint of a `Constraint`."""

from sklip._migrations.steps import add_keys

# A constraint on the gains left this key out.
add_keys(1, "Constraint", sizes={})
