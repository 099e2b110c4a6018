<?php

namespace Shop;

use Doctrine\DBAL\DriverManager;
use Doctrine\DBAL\Tools\DsnParser;
use Doctrine\ORM\EntityManager;
use Doctrine\ORM\ORMSetup;
use Symfony\Component\Cache\Adapter\PhpFilesAdapter;
use Symfony\Component\Mailer\Mailer;
use Symfony\Component\Mailer\Transport;
use Twig\Environment;
use Twig\Loader\FilesystemLoader;

/** Each is made when it is first needed, with production's caches, as Symfony's container does. */
final class Services
{
    private const ROOT = __DIR__ . '/..';

    public static function entities(): EntityManager
    {
        static $entities;
        if (!$entities) {
            $cache = new PhpFilesAdapter('doctrine', 0, self::ROOT . '/var');
            $config = ORMSetup::createAttributeMetadataConfiguration([__DIR__], false, self::ROOT . '/var', $cache);
            $drivers = ['postgres' => 'pdo_pgsql', 'postgresql' => 'pdo_pgsql'];
            $database = getenv('DATABASE_URL')
                ? (new DsnParser($drivers))->parse(getenv('DATABASE_URL'))
                : ['driver' => 'pdo_sqlite', 'path' => self::ROOT . '/database.sqlite'];
            $entities = new EntityManager(DriverManager::getConnection($database, $config), $config);
        }
        return $entities;
    }

    public static function twig(): Environment
    {
        static $twig;
        return $twig ??= new Environment(
            new FilesystemLoader('templates', self::ROOT),
            ['cache' => self::ROOT . '/var/twig'],
        );
    }

    public static function mailer(): Mailer
    {
        static $mailer;
        return $mailer ??= new Mailer(Transport::fromDsn('null://null'));
    }
}
