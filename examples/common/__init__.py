"""What the four applications share: their command line, training, firmware and report."""
