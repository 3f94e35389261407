"""Row counts and positions as polynomials in non-negative symbols, such as `0.8 n - gap`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

PolynomialTerm = tuple[frozenset[int], float]

_MAX_TERMS = 12


@dataclass(frozen=True, slots=True)
class Polynomial:
    """A sum of terms, each a product of symbols with a coefficient."""

    terms: frozenset[PolynomialTerm]

    @staticmethod
    def from_constant(number: float) -> Polynomial:
        return _sum_terms([(frozenset(), number)])

    @staticmethod
    def from_symbol(symbol: int) -> Polynomial:
        return Polynomial(frozenset({(frozenset({symbol}), 1.0)}))

    def __add__(self, other: Polynomial) -> Polynomial:
        return _sum_terms([*self.terms, *other.terms])

    def __neg__(self) -> Polynomial:
        return Polynomial(frozenset((symbols, -coefficient) for symbols, coefficient in self.terms))

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _sum_terms(
            (left_symbols | right_symbols, left_coefficient * right_coefficient)
            for left_symbols, left_coefficient in self.terms
            for right_symbols, right_coefficient in other.terms
        )

    @property
    def symbols(self) -> frozenset[int]:
        return frozenset(symbol for symbols, _ in self.terms for symbol in symbols)

    @property
    def constant_value(self) -> float | None:
        """The value if there are no symbols, otherwise None."""
        return None if self.symbols else sum(coefficient for _, coefficient in self.terms)

    @property
    def sign(self) -> int | None:
        """The sign (1, 0 or -1), or None if it depends on the values of the symbols."""
        signs = {1 if coefficient > 0 else -1 for _, coefficient in self.terms}
        return None if len(signs) == 2 else sum(signs)

    @property
    def is_over_term_limit(self) -> bool:
        return len(self.terms) > _MAX_TERMS

    def substitute_symbol(self, symbol: int, value: Polynomial) -> Polynomial:
        result = ZERO
        for symbols, coefficient in self.terms:
            term = Polynomial(frozenset({(symbols - {symbol}, coefficient)}))
            result += term * value if symbol in symbols else term
        return result


def _sum_terms(terms: Iterable[PolynomialTerm]) -> Polynomial:
    coefficients: dict[frozenset[int], float] = defaultdict(float)
    for symbols, coefficient in terms:
        coefficients[symbols] += coefficient
    # Rounding lets `n - 0.2 n` equal `0.8 n`.
    rounded = ((symbols, round(coefficient, 9)) for symbols, coefficient in coefficients.items())
    return Polynomial(frozenset(term for term in rounded if term[1]))


ZERO = Polynomial(frozenset())
ONE = Polynomial.from_constant(1)
