"""Fits the blueprint of one mode into a site's Postfix, and keeps what the site has."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nbmilter.config.schema import Config
from nbmilter.config.values import ListenAddress, TcpAddress
from nbmilter.doctor.blueprint import (
    BLUEPRINTS,
    CLEANUP,
    LMTP_TRANSPORT,
    MILTER_PROTOCOL,
    PACE,
    QUEUE_SETTINGS,
    REINJECTION,
    Entry,
    Setting,
)
from nbmilter.doctor.postfix import (
    OVERRIDES,
    Postfix,
    Service,
    default_of,
    endpoint_of,
    host_and_port,
    list_items,
    socket_path,
)
from nbmilter.doctor.programs import answers, has_other_proxy
from nbmilter.doctor.routes import (
    Route,
    all_routes,
    delivery_routes,
    is_proxied,
    milter_endpoint,
    our_routes,
    routes_from,
)
from nbmilter.doctor.tables import table_with, unreadable_tables
from nbmilter.doctor.verifiers import policy_services_of
from nbmilter.errors import UserError
from nbmilter.setup.daemon import ConfigFile, is_free
from nbmilter.setup.postconf import Copies
from nbmilter.setup.unwiring import keep_the_next_filter, take_out_proxy

_USE_THE_MILTER = "`--mode milter` works beside it"
# Before the queue there is no queue file to note these in. After it, FILTER and REDIRECT skip the
# proxy, and then nothing expands the aliases or rewrites the sender.
_LOST_ACTIONS = {
    "before-queue": "BCC|DISCARD|FILTER|HOLD|REDIRECT",
    "after-queue": "FILTER|REDIRECT",
}
_CONTENT_CHECKS = ("header", "mime_header", "nested_header", "milter_header", "body")
# Greylisting and Dovecot's quota check only defer or refuse. These are their usual endpoints.
_ONLY_REFUSES = re.compile(r"postgrey|sqlgrey|quota-status|:10023$")


class Wiring:
    """Edits the copies of Postfix's files, and nbmilter's settings."""

    def __init__(
        self, copies: Copies, config_file: ConfigFile, others: Mapping[Path, Postfix]
    ) -> None:
        """`others` are the other instances that nbmilter serves."""
        self._copies, self._config_file, self._others = copies, config_file, others

    @property
    def postfix(self) -> Postfix:
        return self._copies.postfix

    @property
    def _config(self) -> Config:
        return self._config_file.config

    @property
    def ours(self) -> list[Route]:
        return our_routes(self._config, self.postfix)

    def give_way(self) -> None:
        """The proxy is on by default, at the port where amavis, for one, hands mail back."""
        is_postfix = any(map(self.postfix.smtpd_at, self._config.proxy.listen))
        if is_postfix or has_other_proxy(self._config):
            self._config_file.set({"proxy.listen": "off"})

    def wire(self, mode: str) -> tuple[str, ListenAddress]:
        """Returns the listener that Postfix is pointed at."""
        if mode == "lmtp":
            return "lmtp", self._wire_lmtp()
        if not self.postfix.border():
            raise UserError(
                f"master_service_disable turns off the service {self.postfix.disabled[0].name}"
                if self.postfix.disabled
                else "master.cf has no SMTP server for mail from outside"
            )
        self._unwire_other_modes(mode)
        if mode == "milter":
            return "milter", self._wire_milter()
        return "proxy", self._wire_proxy(mode)

    def wire_submission(self) -> ListenAddress | None:
        """In every mode, since only the milter is told the login. Returns it, if it was added."""
        taken = {each.key for each in self.postfix.border() + [r.service for r in self.ours]}
        address = None
        for service in self.postfix.submission_services():
            is_blind = service.skips("milters") or service.settings["smtpd_proxy_filter"]
            if not (service.key in taken or is_blind):
                address = address or self._turn_on("milter", 10027)
                theirs = self._items_as_written(service, "smtpd_milters")
                key = f"{service.key}/smtpd_milters"
                self._copies.set_list(key, [*theirs, _milter_item(service, address)])
        return address

    def _items_as_written(self, service: Service, name: str) -> list[str]:
        """For the service's own option, in which a setting of main.cf is named, not copied."""
        if (own := self._copies.written.get(f"{service.key}/{name}")) is not None:
            return list_items(own)
        return [f"${name}"] if service.items(name) else []

    def _turn_on(self, section: str, port: int) -> ListenAddress:
        return self._config_file.turn_on(section, port, self._ports_in_use())

    def _ports_in_use(self) -> set[int]:
        ports = [host_and_port(route.endpoint)[1] for route in all_routes(self.postfix)]
        instances = (self.postfix, *self._others.values())
        services = (each for postfix in instances for each in postfix.services + postfix.disabled)
        return {port for port in ports + [each.port for each in services] if port}

    def _others_using(self, *sections: str) -> Iterator[Path]:
        for folder, postfix in self._others.items():
            if any(r.section in sections for r in our_routes(self._config_file.before, postfix)):
                yield folder

    def _unwire_other_modes(self, mode: str) -> None:
        """Their entries stay in master.cf, for mail that is in the queue."""
        was = self.postfix
        for route in (route for route in self.ours if route.mode not in (mode, "lmtp")):
            if route.mode == "spamc":
                raise UserError(f"Postfix pipes mail to us through spamc; remove {route} first")
            if route.mode != "milter":
                take_out_proxy(self._copies, route)
            elif route.service in was.border() or route.service not in was.submission_services():
                self._remove_milter(route, self._copies.key_of(route.service, route.setting))
        if mode == "milter":
            keep_the_next_filter(self._copies, was, self._config)

    def _remove_milter(self, route: Route, key: str) -> None:
        self._copies.set_list(key, route.without_milter(route.service.items(route.setting)))

    def _wire_milter(self) -> ListenAddress:
        address = self._turn_on("milter", 10027)
        border = self.postfix.border()
        for service in border:
            if theirs := service.settings["smtpd_proxy_filter"]:
                raise UserError(f"no milter sees mail that goes to smtpd_proxy_filter = {theirs}")
            if service.skips("milters"):
                raise UserError(f"the service {service.name} has no_milters in {OVERRIDES}")
        for key, service in {self._copies.key_of(s, "smtpd_milters"): s for s in border}.items():
            self._add_milter(key, service, address)
        for route in (route for route in self.ours if route.mode == "milter"):
            if route.setting == "non_smtpd_milters":
                self._remove_milter(route, self._copies.key_of(route.service, route.setting))
            elif self.postfix.is_way_back(route.service):
                self._remove_milter(route, f"{route.service.key}/{route.setting}")
        quarantine, proxy = self._config.quarantine, self._config.proxy
        needs_way_back = isinstance(proxy.relay, TcpAddress) and not quarantine.release_to
        if needs_way_back and not self._owner_of_way_back():
            self._add_entries("milter")
        return address

    def _add_milter(self, key: str, service: Service, address: ListenAddress) -> None:
        """Last in the list, which is after OpenDKIM and OpenDMARC."""
        ours = [r for r in self.ours if r.mode == "milter" and r.service.key == service.key]
        expanded = service.items("smtpd_milters")
        if ours and ours[0].endpoint == milter_endpoint(expanded[-1]):
            return
        if ours:
            mine = [item for item in expanded if milter_endpoint(item) == ours[0].endpoint]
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
        if other := self._owner_of_way_back():
            raise UserError(
                f"the proxy has one next hop, and that is the Postfix of {other}. Use the milter, "
                "or a second nbmilter"
            )
        for service in border:
            self._check_nothing_is_lost(mode, service)
        self._add_entries(mode)
        for service in border:
            for setting in BLUEPRINTS[mode].master[0].options:
                self._set_on_border(service, setting, address)
        return address

    def _owner_of_way_back(self) -> Path | None:
        relay = self._config.proxy.relay
        for folder in self._others_using("proxy", "milter"):
            if self._others[folder].smtpd_at(relay):
                return folder
        return None

    def _check_nothing_is_lost(self, mode: str, service: Service) -> None:
        """Of what the border does to a message, on the way through the proxy and back."""
        cleanup = self.postfix.cleanup_of(service)
        if cleanup != self.postfix.cleanup_of(self.postfix.border()[0]):
            raise UserError(f"the service {service.name} has its own cleanup; {_USE_THE_MILTER}")
        if any(route.service == service for route in self.ours):
            return
        if mode == "before-queue" and service.items("smtpd_milter_maps"):
            raise UserError(f"smtpd_milter_maps would no longer see the content; {_USE_THE_MILTER}")
        if service.skips("address_mappings"):
            raise UserError(
                f"the service {service.name} has no_address_mappings, and the way back from the "
                f"proxy would apply them; {_USE_THE_MILTER}"
            )
        self._check_actions(mode, service)

    def _check_actions(self, mode: str, service: Service) -> None:
        """What cannot be searched for an action is taken to have it."""
        cleanup, actions = self.postfix.cleanup_of(service), _LOST_ACTIONS[mode]
        lists = [name for name in service.settings if name.endswith("_restrictions")]
        lists += service.items("smtpd_restriction_classes")
        tables = [item for name in lists for item in service.items(name)]
        if mode == "after-queue":
            tables += (item for kind in _CONTENT_CHECKS for item in cleanup.items(f"{kind}_checks"))
        if found := table_with(actions, tables):
            raise UserError(f"{found}, which does not work with the proxy; {_USE_THE_MILTER}")
        unseen = [f"the table {table}" for table in unreadable_tables(tables)]
        for policy in policy_services_of(service, self.postfix):
            if not (policy.is_known or _ONLY_REFUSES.search(policy.endpoint)):
                unseen.append(f"the policy service {policy.endpoint}")
        if unseen:
            raise UserError(
                f"setup cannot tell whether {unseen[0]} answers {actions.replace('|', ' or ')}, "
                f"which does not work with the proxy; {_USE_THE_MILTER}"
            )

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
        blueprint, has_cleanup = BLUEPRINTS[mode], self.postfix.named(CLEANUP.name, "unix")
        is_settled = has_cleanup and any(route.mode == mode for route in self.ours)
        for entry in blueprint.master:
            if entry.name == REINJECTION.name:
                self._add_way_back(entry)
            elif entry is CLEANUP and not is_settled:
                theirs = self.postfix.cleanup_of(self.postfix.border()[0])
                self._add_entry(entry, entry.name, like=theirs)
            elif entry.name != "smtp":
                self._add_entry(entry, entry.name)
        pace = (each for each in blueprint.main if each.name.startswith("nbmilter_"))
        self._copies.change(
            {each.name: each.value for each in pace if each.name not in self._copies.written}
        )

    def _add_way_back(self, entry: Entry) -> None:
        relay = self._config.proxy.relay
        there = self.postfix.smtpd_at(relay)
        if there and (is_proxied(self.ours) or there.settings["syslog_name"] == "postfix/reinject"):
            name = there.name
        elif isinstance(relay, TcpAddress) and relay.host == "127.0.0.1" and self._is_unused(relay):
            name = str(relay)
        else:
            name = str(self._config_file.free_address(10030, self._ports_in_use()))
            self._config_file.set({"proxy.relay": name})
        key = self._add_entry(entry, name)
        # This is the one option that differs between the modes.
        (skipped,) = (list_items(s.value) for s in entry.options if s.name == OVERRIDES)
        if self.postfix.border()[0].skips("header_body_checks"):
            skipped.append("no_header_body_checks")
        self._copies.set_list(f"{key}/{OVERRIDES}", dict.fromkeys(skipped))

    def _is_unused(self, address: TcpAddress) -> bool:
        """Postfix's master exits if it cannot bind a port."""
        return address.port not in self._ports_in_use() and is_free(address)

    def _add_entry(self, entry: Entry, name: str, like: Service | None = None) -> str:
        """An entry that exists only gains the options that it lacks. Returns its key.

        One that stands in for an entry of the site's is `like` that, but for our own options.
        """
        _, kind, *rest = entry.line.split()
        key, program, written = f"{name}/{kind}", rest[-1], self._copies.written
        if written.get(key, entry.line).split()[7] != program:
            raise UserError(f"master.cf has another service called {name}; rename or remove it")
        fields, options = " ".join(rest), {}
        if like and like.program == program:
            # From the process limit on. Ours is never chrooted, so that it can reach any socket.
            fields = " ".join([*rest[:4], written[like.key].split(maxsplit=6)[6]])
            options = self._copies.options_of(like)
        if Service(name, kind, (program,), False, self.postfix.settings).is_disabled:
            raise UserError(f"master_service_disable would turn off our service {name}")
        options |= {each.name: each.value for each in entry.options if not each.is_obsolete}
        wanted = {key: f"{name} {kind} {fields}"} | {f"{key}/{n}": v for n, v in options.items()}
        self._copies.change({each: value for each, value in wanted.items() if each not in written})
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
        if len({repr(self._manner_of(route.service)) for route in direct}) > 1:
            raise UserError(
                f"{' and '.join(map(str, direct))} have different flags, options or limits, and "
                "one transport would serve both"
            )
        if direct:
            self._relay_in_place_of(direct[0])
            self._add_entry(LMTP_TRANSPORT, LMTP_TRANSPORT.name, like=direct[0].service)
            limits = self._limits_of(direct[0].service).items()
            self._copies.change({f"{LMTP_TRANSPORT.name}_{name}": value for name, value in limits})
        elif any(route.transport is None for route in routes):
            self._add_entries("lmtp")
        for route in direct:
            self._copies.change({route.setting: f"{LMTP_TRANSPORT.name}:{endpoint_of(address)}"})
        return address

    def _relay_in_place_of(self, route: Route) -> None:
        """Dovecot's socket in Postfix's private folder is closed to us, but it has another."""
        path = socket_path(route.endpoint)
        if route.transport is None:
            raise UserError(f"{route} names a transport that is not in master.cf, or is disabled")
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
            relay = str(self._config.lmtp.relay)
        if relay != str(self._config.lmtp.relay):
            if other := next(self._others_using("lmtp"), None):
                raise UserError(f"lmtp.relay is one server, and the Postfix of {other} has another")
            self._config_file.set({"lmtp.relay": relay})
        if not answers("lmtp", self._config.lmtp.relay):
            raise UserError(
                f"no LMTP server answers at {relay}; start Dovecot, or set lmtp.relay to a socket "
                "of Dovecot's outside Postfix's private folder"
            )

    def _manner_of(self, transport: Service) -> object:
        return transport.command, self._copies.options_of(transport), self._limits_of(transport)

    def _limits_of(self, transport: Service) -> dict[str, str]:
        """What main.cf tells the queue manager about it."""
        written = self._copies.written
        limits = {s.name: f"$default_{s.name}" for s in PACE if f"default_{s.name}" in written}
        own = {name: f"{transport.name}_{name}" for name in QUEUE_SETTINGS}
        return limits | {name: written[key] for name, key in own.items() if key in written}


def _milter_item(service: Service, address: ListenAddress) -> str:
    """Settings that the site's other milters share are overridden for ours alone."""
    # While we are down, senders must try again. Postfix's default is the best way that its release
    # has to say so: `shutdown`, or else `tempfail`, which fails the rest of a connection too.
    action = Setting("milter_default_action", default_of("milter_default_action"))
    own = [
        f"{setting.name.removeprefix('milter_')}={setting.value}"
        for setting in (MILTER_PROTOCOL, action)
        if not setting.is_met_by(service)
    ]
    if isinstance(address, TcpAddress):
        endpoint = f"inet:{address}"
    else:
        # A path from the queue directory is the same inside the chroot and outside it.
        queue, path = Path(service.settings["queue_directory"]), address.path
        endpoint = f"unix:{path.relative_to(queue) if queue in path.parents else path}"
    return f"{{ {', '.join([endpoint, *own])} }}" if own else endpoint
