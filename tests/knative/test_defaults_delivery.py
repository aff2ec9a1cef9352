from tests.support.delivery import DeliveryCases

SANDBOX = "defaults"


class TestTheRealBroker(DeliveryCases):
    pass
