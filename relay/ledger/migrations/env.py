"""Alembic's entry point. `database.upgrade` brings the connection, already inside a locked transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="relay_version", transactional_ddl=True
)
context.run_migrations()
