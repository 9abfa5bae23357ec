from appliance.runtime.wiring import BaseWiring


class Wiring(BaseWiring):
    def terminals(self):
        raise NotImplementedError

    def safeguards(self):
        return {"the pusher": lambda: ""}
