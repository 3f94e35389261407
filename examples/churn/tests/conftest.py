import pytest
from churn.data import load_customers


@pytest.fixture(scope="session")
def customers():
    return load_customers()
