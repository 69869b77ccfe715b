"""Fits the blueprint of one mode into a site's Postfix, and keeps what the site has."""

from pathlib import Path

from nbmilter.config.values import ListenAddress, TcpAddress
from nbmilter.doctor.blueprint import BLUEPRINTS, LMTP_TRANSPORT, REINJECTION, Entry, Setting
from nbmilter.doctor.postfix import Postfix, Service, list_items, socket_path
from nbmilter.doctor.probes import answers
from nbmilter.doctor.routes import Route, all_routes, delivery_routes, our_routes, routes_from
from nbmilter.errors import UserError
from nbmilter.setup.daemon import Settings, is_free
from nbmilter.setup.postconf import Copies, compact

_USE_THE_MILTER = "`--mode milter` works beside it"
_OVERRIDES = "receive_override_options"


class Wiring:
    """Edits the copies of Postfix's files, and nbmilter's settings."""

    def __init__(self, copies: Copies, settings: Settings) -> None:
        self._copies, self._settings = copies, settings

    @property
    def postfix(self) -> Postfix:
        return self._copies.postfix

    @property
    def ours(self) -> list[Route]:
        return our_routes(self._settings.config, self.postfix)

    def wire(self, mode: str) -> tuple[str, ListenAddress]:
        """Returns the listener that Postfix is pointed at."""
        self._give_way_to_postfix()
        if mode == "lmtp":
            return "lmtp", self._wire_lmtp()
        if not self.postfix.border():
            raise UserError("master.cf has no SMTP server for mail from outside")
        self._unwire_other_modes(mode)
        if mode == "milter":
            return "milter", self._wire_milter()
        return "proxy", self._wire_proxy(mode)

    def _items_as_written(self, service: Service, name: str) -> list[str]:
        """For the service's own option, in which a setting of main.cf is named, not copied."""
        if (own := self._copies.written.get(f"{service.key}/{name}")) is not None:
            return list_items(own)
        return [f"${name}"] if service.items(name) else []

    def _give_way_to_postfix(self) -> None:
        """The proxy is on by default, at the port where amavis, for one, hands mail back."""
        proxy = self._settings.config.proxy
        if any(isinstance(at, TcpAddress) and self.postfix.smtpd_at(at) for at in proxy.addresses):
            self._settings.set({"proxy.listen": "off"})

    def _turn_on(self, section: str, port: int) -> ListenAddress:
        return self._settings.turn_on(section, port, self._ports_in_use())

    def _ports_in_use(self) -> set[int]:
        last_words = (route.endpoint.rpartition(":")[2] for route in all_routes(self.postfix))
        theirs = {int(word) for word in last_words if word.isdecimal()}
        return theirs | {service.port for service in self.postfix.services if service.port}

    def _unwire_other_modes(self, mode: str) -> None:
        """Their entries stay in master.cf, for mail that is in the queue."""
        for route in self.ours:
            key = self._copies.key_of(route.service, route.setting)
            if route.mode in (mode, "lmtp"):
                continue
            if route.mode == "spamc":
                raise UserError(f"Postfix pipes mail to us through spamc; remove {route} first")
            if route.mode == "milter":
                self._remove_milter(route, key)
                continue
            self._copies.change({key: None})
            overrides = self._copies.key_of(route.service, _OVERRIDES)
            items = list_items(self._copies.written.get(overrides, ""))
            if route.mode == "after-queue" and "no_address_mappings" in items:
                items.remove("no_address_mappings")
                self._copies.change({overrides: ",".join(items) or None})

    def _remove_milter(self, route: Route, key: str) -> None:
        items = route.service.items(route.setting)
        self._copies.set_list(key, (item for item in items if route.endpoint not in item))

    def _wire_milter(self) -> ListenAddress:
        address = self._turn_on("milter", 10027)
        border = self.postfix.border()
        for service in border:
            if theirs := service.settings["smtpd_proxy_filter"]:
                raise UserError(f"no milter sees mail that goes to smtpd_proxy_filter = {theirs}")
            if "no_milters" in service.items(_OVERRIDES):
                raise UserError(f"the service {service.name} has no_milters in {_OVERRIDES}")
        for key, service in {self._copies.key_of(s, "smtpd_milters"): s for s in border}.items():
            self._add_milter(key, service, address)
        for route in (route for route in self.ours if route.mode == "milter"):
            if route.setting == "non_smtpd_milters":
                self._remove_milter(route, self._copies.key_of(route.service, route.setting))
            elif self.postfix.is_way_back(route.service):
                self._remove_milter(route, f"{route.service.key}/{route.setting}")
        quarantine, proxy = self._settings.config.quarantine, self._settings.config.proxy
        if isinstance(proxy.relay, TcpAddress) and not quarantine.release_to:
            self._add_entries("milter")
        return address

    def _add_milter(self, key: str, service: Service, address: ListenAddress) -> None:
        """Last in the list, which is after OpenDKIM and OpenDMARC."""
        ours = [r for r in self.ours if r.mode == "milter" and r.service.key == service.key]
        expanded = service.items("smtpd_milters")
        if ours and ours[0].endpoint in expanded[-1]:
            return
        if ours:
            mine = [item for item in expanded if ours[0].endpoint in item]
            self._copies.set_list(key, [item for item in expanded if item not in mine] + mine[:1])
        else:
            self._copies.set_list(
                key,
                [*list_items(self._copies.written.get(key, "")), _milter_item(service, address)],
            )

    def _wire_proxy(self, mode: str) -> ListenAddress:
        address = self._turn_on("proxy", 10025)
        if not isinstance(address, TcpAddress):
            raise UserError("Postfix reaches the proxy by TCP; give proxy.listen a HOST:PORT")
        border = self.postfix.border()
        for route in (route for each in border for route in routes_from(each, self.postfix)):
            if route.mode != "milter" and route not in self.ours:
                raise UserError(f"the proxy would displace {route}; {_USE_THE_MILTER}")
            if route.mode == "milter" and mode == "before-queue":
                raise UserError(f"{route} would no longer see the content; {_USE_THE_MILTER}")
        self._add_entries(mode)
        for service in border:
            for setting in BLUEPRINTS[mode].master[0].options:
                self._set_on_border(service, setting, address)
        return address

    def _set_on_border(self, service: Service, setting: Setting, proxy: TcpAddress) -> None:
        key = f"{service.key}/{setting.name}"
        if setting.name.endswith("_filter"):
            if not any(route.service.key == service.key for route in self.ours):
                value = setting.value.replace("[127.0.0.1]:10025", f"[{proxy.host}]:{proxy.port}")
                self._copies.change({key: value.replace("127.0.0.1:10025", str(proxy))})
        elif setting.name.endswith("_options"):
            if setting.value not in service.items(setting.name):
                self._copies.set_list(
                    key, [*self._items_as_written(service, setting.name), setting.value]
                )
        elif not setting.is_met_by(service):
            self._copies.change({key: setting.value})

    def _add_entries(self, mode: str) -> None:
        blueprint = BLUEPRINTS[mode]
        for entry in blueprint.master:
            if entry.name == REINJECTION.name:
                self._add_way_back(entry)
            elif entry.name != "smtp":
                self._add_entry(entry, entry.name)
        pace = (each for each in blueprint.main if each.name.startswith("nbmilter_"))
        self._copies.change(
            {each.name: each.value for each in pace if each.name not in self._copies.written}
        )

    def _add_way_back(self, entry: Entry) -> None:
        relay = self._settings.config.proxy.relay
        there = self.postfix.smtpd_at(relay) if isinstance(relay, TcpAddress) else None
        is_in_use = any(route.section == "proxy" for route in self.ours)
        if there and (is_in_use or there.settings["syslog_name"] == "postfix/reinject"):
            name = there.name
        elif isinstance(relay, TcpAddress) and relay.host == "127.0.0.1" and self._is_unused(relay):
            name = str(relay)
        else:
            name = str(self._settings.free_address(10030, self._ports_in_use()))
            self._settings.set({"proxy.relay": name})
        key = self._add_entry(entry, name)
        # This is the one option that differs between the modes.
        self._copies.change(
            {f"{key}/{s.name}": s.value for s in entry.options if s.name == _OVERRIDES}
        )

    def _is_unused(self, address: TcpAddress) -> bool:
        """Postfix's master exits if it cannot bind a port."""
        return address.port not in self._ports_in_use() and is_free(address)

    def _add_entry(self, entry: Entry, name: str) -> str:
        """An entry that exists only gains the options that it lacks. Returns its key."""
        _, kind, *rest = entry.line.split()
        key = f"{name}/{kind}"
        if self._copies.written.get(key, entry.line).split()[-1] != rest[-1]:
            raise UserError(f"master.cf has another service called {name}; rename or remove it")
        wanted = {key: " ".join([name, kind, *rest])}
        wanted |= {f"{key}/{option.name}": option.value for option in entry.options}
        self._copies.change(
            {each: value for each, value in wanted.items() if each not in self._copies.written}
        )
        return key

    def _wire_lmtp(self) -> ListenAddress:
        if not (routes := delivery_routes(self.postfix)):
            raise UserError(
                "Postfix does not deliver by LMTP, and changing that could move your users' mail. "
                "Point virtual_transport or mailbox_transport at Dovecot first, or use the milter"
            )
        address = self._turn_on("lmtp", 10028)
        direct = [route for route in routes if route not in self.ours]
        if len({route.endpoint.removeprefix("inet:") for route in direct}) > 1:
            raise UserError(f"lmtp.relay is one server, but {' and '.join(map(str, direct))}")
        if direct:
            self._relay_in_place_of(direct[0])
        if direct or any(route.transport is None for route in routes):
            self._add_entries("lmtp")
        endpoint = f"inet:{address}" if isinstance(address, TcpAddress) else str(address)
        for route in direct:
            self._inherit_options(route.service)
            self._copies.change({route.setting: f"{LMTP_TRANSPORT.name}:{endpoint}"})
        return address

    def _relay_in_place_of(self, route: Route) -> None:
        """Dovecot's socket in Postfix's private folder is closed to us, but it has another."""
        settings, path = self._settings, socket_path(route.endpoint)
        if route.service.is_on("lmtp_sasl_auth_enable") or not all(
            each.is_met_by(route.service) for each in LMTP_TRANSPORT.options if "_tls_" in each.name
        ):
            raise UserError(f"{route} needs TLS or a login, and lmtp.relay has neither")
        if path is None:
            host = route.endpoint.removeprefix("inet:")
            has_port = host.rpartition(":")[2].isdecimal()
            relay = host if has_port else f"{host}:{route.service.settings['lmtp_tcp_port']}"
        elif path.startswith("/") and "private" not in Path(path).parts:
            relay = f"unix:{path}"
        else:
            relay = str(settings.config.lmtp.relay)
        if relay != str(settings.config.lmtp.relay):
            settings.set({"lmtp.relay": relay})
        if not answers("lmtp", settings.config.lmtp.relay):
            raise UserError(
                f"no LMTP server answers at {relay}; start Dovecot, or set lmtp.relay to a socket "
                "of Dovecot's outside Postfix's private folder"
            )

    def _inherit_options(self, transport: Service) -> None:
        """The site's `-o` options for delivery, unless the blueprint speaks of them."""
        prefix = f"{transport.key}/"
        theirs = {
            f"{LMTP_TRANSPORT.name}/unix/{key.removeprefix(prefix)}": compact(value)
            for key, value in self._copies.written.items()
            if key.startswith(prefix)
        }
        self._copies.change(
            {key: value for key, value in theirs.items() if key not in self._copies.written}
        )


def _milter_item(service: Service, address: ListenAddress) -> str:
    """Settings that the site's other milters share are overridden for ours alone."""
    own = [
        f"{setting.name.removeprefix('milter_')}={setting.value}"
        for setting in BLUEPRINTS["milter"].main
        if setting.name.startswith("milter_") and not setting.is_met_by(service)
    ]
    if isinstance(address, TcpAddress):
        endpoint = f"inet:{address}"
    else:
        # A path from the queue directory is the same inside the chroot and outside it.
        queue, path = Path(service.settings["queue_directory"]), address.path
        endpoint = f"unix:{path.relative_to(queue) if queue in path.parents else path}"
    return f"{{ {', '.join([endpoint, *own])} }}" if own else endpoint
