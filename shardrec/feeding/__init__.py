"""What tf.data and Keras on every back end share. Nothing here imports a framework."""
