"""The 3D covariance of a particle set (Singer and Katsevich), and the states and motions that it reveals."""
