from tests.support.delivery import DeliveryCases


class TestTheStandIn(DeliveryCases):
    pass
