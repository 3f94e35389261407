"""Adapters for frameworks that call user code. Each gives the call order and binds arguments."""
