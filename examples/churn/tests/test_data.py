from churn.data import FEATURES, split_by_date


def test_the_split_is_sound(customers, leakguard):
    train, test = split_by_date(customers)
    leakguard.assert_sound_split(train, test, y="churned", groups="customer", time="signed_up")


def test_no_feature_gives_the_label_away(customers, leakguard):
    leakguard.assert_no_label_proxy(customers[FEATURES], customers["churned"])
