"""The sessions share a JVM. If they shared a client, comparing them would prove nothing."""


def test_only_the_proxied_session_writes_through_the_proxy(proxy, proxied, direct, database):
    proxied.sql(f"CREATE DATABASE {database}")
    direct.sql(f"CREATE TABLE {database}.items (id INT) STORED AS TEXTFILE")
    proxied.sql(f"DROP TABLE {database}.items")
    assert proxied.sql(f"SHOW TABLES IN {database}") == []

    writes = proxy.fetch_metrics().get_totals_by("calls_total", "method", outcome="write")
    assert writes == {"create_database": 1, "drop_table_with_environment_context": 1}
