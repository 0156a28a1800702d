"""Tasks on the Box2D physics engine."""
