"""Changes to accounts and tokens, for the page and the command line. Each is recorded in the library's history."""

from dataclasses import dataclass

from app.web.access import Role
from app.web.accounts import AccountStore
from scan_core.storage.library import Library


@dataclass(frozen=True)
class AccountManager:
    """Each method but `create_token` returns the sentence that it recorded."""

    store: AccountStore
    library: Library

    def add_account(self, name: str, role: Role, password: str) -> str:
        account = self.store.add_account(name, role, password)
        return self._record_event(f"Added the account “{account.name}” as {role.label}.")

    def remove_account(self, name: str) -> str:
        self.store.remove_account(account := self.store.get_account(name))
        return self._record_event(f"Removed the account “{account.name}”.")

    def set_role(self, name: str, role: Role) -> str:
        self.store.set_role(account := self.store.get_account(name), role)
        return self._record_event(f"Changed the role of “{account.name}” to {role.label}.")

    def set_password(self, name: str, password: str) -> str:
        self.store.set_password(account := self.store.get_account(name), password)
        return self._record_event(f"Replaced the password of “{account.name}”.")

    def create_token(self, name: str, label: str) -> str:
        """Return the token's secret."""
        secret = self.store.create_token(account := self.store.get_account(name), label)
        self._record_event(f"Created the token “{label}” for “{account.name}”.")
        return secret

    def revoke_token(self, token_id: int) -> str:
        token = self.store.revoke_token(token_id)
        return self._record_event(f"Revoked the token “{token.label}” of “{token.account_name}”.")

    def _record_event(self, description: str) -> str:
        self.library.record_event("account", description)
        return description
